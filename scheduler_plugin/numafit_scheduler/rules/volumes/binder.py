"""Writes a choice to the API, for the volume controller or a provisioner to act on, and follows what comes of it."""

from http import HTTPStatus

from numafit.kube.client import MERGE_PATCH, ApiError, object_path
from numafit.kube.storage import CLAIMS_PATH, VOLUMES_PATH
from numafit_scheduler.cache.hooks import ApiWriter
from numafit_scheduler.rules.volumes.choices import Choice
from numafit_scheduler.rules.volumes.records import SELECTED_NODE, ClaimInfo
from numafit_scheduler.rules.volumes.storage_cache import StorageCache

_BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"  # lets the controller undo a binding that lost a race


async def advance(choice: Choice, storage: StorageCache, writer: ApiWriter) -> bool:
    """Returns whether the claim is bound. Raises ApiError if the choice has come to nothing."""
    claim = storage.claims.get(choice.key)
    if claim is None or claim.uid != choice.uid or claim.problem:
        raise failure(choice, claim.problem if claim and claim.problem else "has been deleted")
    if claim.bound:
        return claim.volume in storage.volumes
    if not claim.volume:
        await (_reserve_volume if choice.volume else _select_node)(choice, claim, storage, writer)
    return False


def failure(choice: Choice, what: str) -> ApiError:
    return ApiError(HTTPStatus.CONFLICT, f'the claim "{choice.key.partition("/")[2]}" {what}')


async def _reserve_volume(choice: Choice, claim: ClaimInfo, storage: StorageCache, writer: ApiWriter) -> None:
    volume = storage.volumes.get(choice.volume)
    if volume is None or (volume.claim and not volume.is_for(claim)):
        raise failure(choice, f'has lost the volume "{choice.volume}"')
    if (volume.claim and volume.claim.uid) or choice.written_over == volume.version:
        return
    if choice.written_over is not None:
        raise failure(choice, f'was refused the volume "{choice.volume}"')
    namespace, _, name = claim.key.partition("/")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name}
    annotations = {} if volume.claim else {_BOUND_BY_CONTROLLER: "yes"}
    spec = {"claimRef": reference | {"uid": claim.uid}}
    await _write(choice, writer, object_path(VOLUMES_PATH, volume.name), volume.version, annotations, spec)


async def _select_node(choice: Choice, claim: ClaimInfo, storage: StorageCache, writer: ApiWriter) -> None:
    if claim.selected_node == choice.node:
        choice.written_over = choice.written_over or ""  # by an earlier attempt, perhaps
    elif choice.written_over is None and not claim.selected_node:
        path = object_path(CLAIMS_PATH, claim.name, claim.key.partition("/")[0])
        await _write(choice, writer, path, claim.version, {SELECTED_NODE: choice.node}, {})
    elif choice.written_over != claim.version:  # a provisioner says so by removing the annotation
        raise failure(choice, "could not be provisioned there")


async def _write(
    choice: Choice, writer: ApiWriter, path: str, version: str, annotations: dict[str, str], spec: object
) -> None:
    """The version is a precondition, so any other that the watch shows afterwards has seen this write."""
    choice.written_over = version
    body = {"metadata": {"resourceVersion": version, "annotations": annotations}, "spec": spec}
    try:
        await writer.request("PATCH", path, body, MERGE_PATCH)
    except ApiError as error:
        choice.written_over = None
        if error.status != HTTPStatus.CONFLICT:  # the next round works from what the watch then shows
            raise
