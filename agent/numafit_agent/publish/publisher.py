"""Keeps the cluster's NRT equal to the last report, with as few writes as possible."""

import logging
import time
from collections import deque
from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec
from msgspec.structs import replace

from numafit.kube.client import Api, ApiError, object_path
from numafit.kube.objects import Metadata, OwnerReference
from numafit.kube.salvage import decode_object
from numafit.kube.watch import Watch, pages
from numafit.nrt.encode import as_attributes
from numafit.nrt.wire import FINGERPRINT_ANNOTATION, NRT_PATH, TOUCHED_ANNOTATION, Name, OwnedMetadata, OwnedNrt
from numafit_agent.publish.other_exporter import OtherExporter
from numafit_agent.unready import Unready

WRITE_SECONDS = 5
REMEMBERED_WRITES = 256  # this many different writes would take over 20 minutes to time out in a row
_RTE_ANNOTATIONS = (FINGERPRINT_ANNOTATION, "k8stopoawareschedwg/")

log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, api: Api, node: str, on_change: Callable[[], None], on_write: Callable[[], None]) -> None:
        self._api, self._node, self._on_change, self._on_write = api, node, on_change, on_write
        self._selector = f"metadata.name={node}"
        self._node_uid = ""
        self._live: OwnedNrt | None = None  # in the cluster, as far as we know
        self._wanted: OwnedNrt | None = None
        # Hashes of our last successful write and of each write since, as one that timed out may still take effect.
        self._sent: deque[int] = deque(maxlen=REMEMBERED_WRITES)
        self._other_exporter = OtherExporter()
        self._has_given_way = False
        self.watch = Watch(
            api,
            NRT_PATH,
            OwnedNrt,
            self._put,
            self._drop,
            malformed=self._put_malformed,
            on_status=on_change,
            field_selector=self._selector,
            from_cache=True,
        )

    async def publish(self, nrt: OwnedNrt, node_uid: str) -> bool:
        """Returns whether a write was needed."""
        if self._other_exporter.is_present(time.monotonic()):
            raise Unready("rival", f"another exporter keeps writing the NRT {self._node}: remove RTE or NFD's updater")
        self._wanted, self._has_given_way = nrt, False
        return await self._reconcile(node_uid)

    async def mark_stale(self, cause: str, node_uid: str) -> None:
        """Adds the stale attribute, unless it is there already. An NRT without our attributes is left alone."""
        if self._has_given_way:
            return
        # Another exporter may patch only the zones and leave our attributes, which must then be marked as stale.
        is_contested = self._other_exporter.is_present(time.monotonic())
        last = self._live if is_contested else self._wanted or self._live
        attributes = {attribute.name: attribute.value for attribute in last.attributes} if last else {}
        if last and Name.VERSION in attributes:
            # Our own first cause is kept. One that an earlier run of the agent left is replaced.
            first = attributes.get(Name.STALE) if self._wanted else None
            self._wanted = replace(last, attributes=as_attributes(attributes | {Name.STALE: first or cause[:300]}))
            await self._reconcile(node_uid)
        self._has_given_way = is_contested

    async def touch(self) -> bool:
        """Changes only an annotation, so that watchers get an update. If that fails, the report is still true."""
        try:
            return await self._reconcile(self._node_uid, touch=True)
        except Unready as problem:
            log.warning("the NRT was not touched: %s", problem)
            return False

    async def _reconcile(self, node_uid: str, touch: bool = False) -> bool:
        self._node_uid = node_uid
        if not node_uid:
            raise Unready("api", f"there is no Node {self._node}: pass its name as --hostname")
        if self.watch.problem:
            raise Unready("api", self.watch.problem)
        try:
            try:
                return await self._write(touch)
            except ApiError as error:
                if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    raise
            await self._refetch()
            return await self._write(touch)
        except (ApiError, msgspec.DecodeError) as error:
            raise Unready("api", f"cannot write the NRT: {error}") from None

    def _is_current(self) -> bool:
        live, wanted = self._live, self._wanted
        return bool(live and wanted and _content(live) == _content(wanted) and live.metadata == self._metadata())

    def _metadata(self) -> OwnedMetadata:
        """The NRT's metadata, with the Node as its owner and without RTE's annotations."""
        kept = self._live.metadata if self._live else OwnedMetadata(self._node)
        return replace(
            kept,
            annotations={key: value for key, value in kept.annotations.items() if not key.startswith(_RTE_ANNOTATIONS)},
            owner_references=(OwnerReference("v1", "Node", self._node, self._node_uid),),
        )

    async def _write(self, touch: bool) -> bool:
        assert self._wanted
        if self._is_current() and not touch:
            return False
        metadata = self._metadata()
        if touch:
            now = datetime.now(UTC).isoformat(timespec="milliseconds")
            metadata = replace(metadata, annotations=metadata.annotations | {TOUCHED_ANNOTATION: now})
        nrt = replace(self._wanted, metadata=metadata)
        sent = hash(_content(nrt))
        if sent not in self._sent:
            self._sent.append(sent)
        method, path = ("PUT", object_path(NRT_PATH, self._node)) if self._live else ("POST", NRT_PATH)
        reply = await self._api.request(method, path, nrt, timeout=WRITE_SECONDS)
        self._keep_newer(decode_object(reply, OwnedNrt))
        # Each write names the version that it replaces, so the API server will now refuse the earlier ones.
        self._sent = deque([sent], REMEMBERED_WRITES)
        self._on_write()
        return True

    async def _refetch(self) -> None:
        query = {"fieldSelector": self._selector}
        found = [raw async for items, _ in pages(self._api, NRT_PATH, query) for raw in items]
        self._live = _decode(found[0]) if found else None

    def _put(self, nrt: OwnedNrt) -> None:
        before = self._live
        if not self._keep_newer(nrt):
            return
        content = _content(nrt)
        is_ours = hash(content) in self._sent
        only_metadata_changed = before is not None and _content(before) == content
        if self._wanted and not is_ours and not only_metadata_changed:
            self._other_exporter.overwrote(time.monotonic())
            log.warning("someone else changed the NRT %s", self._node)
        # A write of our own needs correcting too, if it lands after the report has changed again.
        if not self._is_current():
            self._on_change()

    def _put_malformed(self, metadata: Metadata, _: str) -> None:
        self._put(OwnedNrt(metadata=OwnedMetadata(metadata.name, metadata.uid, metadata.resource_version)))

    def _drop(self, _: str) -> None:
        self._live = None
        self._on_change()

    def _keep_newer(self, nrt: OwnedNrt) -> bool:
        """The watch and the replies to our writes race each other. Resource versions are decimal and only grow."""

        def age(of: OwnedNrt) -> tuple[int, str]:
            return len(of.metadata.resource_version), of.metadata.resource_version

        if is_newer := self._live is None or age(nrt) > age(self._live):
            self._live = nrt
        return is_newer


class _Envelope(msgspec.Struct):
    metadata: OwnedMetadata


def _decode(raw: msgspec.Raw) -> OwnedNrt:
    """Keeps only the metadata of a malformed NRT, which is enough to replace it."""
    try:
        return decode_object(raw, OwnedNrt)
    except msgspec.ValidationError:
        return OwnedNrt(metadata=decode_object(raw, _Envelope).metadata)


def _content(nrt: OwnedNrt) -> Hashable:
    return nrt.topology_policies, nrt.attributes, nrt.zones
