"""Tells an API that the cluster does not have from a 404 that will pass."""

from http import HTTPStatus

import msgspec

from numafit.kube.client import Api, ApiError, group_of, plural_of
from numafit.kube.objects import Fields


class _Version(Fields, frozen=True):
    group_version: str


class _Group(Fields, frozen=True):
    versions: tuple[_Version, ...] = ()


class _Groups(Fields, frozen=True):
    groups: tuple[_Group, ...]


class _Resource(Fields, frozen=True):
    name: str


class _Resources(Fields, frozen=True):
    resources: tuple[_Resource, ...] | None


async def is_absent(api: Api, path: str) -> bool:
    """Whether the API server confirms that it does not serve a collection that has just answered 404.

    A proxy with no route answers 404 as well, but it cannot give a list of the cluster's APIs that lacks this one.
    """
    if not group_of(path):
        return False
    version_path = path.rpartition("/")[0]
    try:
        groups = msgspec.json.decode(await api.request("GET", "/apis"), type=_Groups).groups
        if not any(version_path == f"/apis/{version.group_version}" for g in groups for version in g.versions):
            return True
        resources = msgspec.json.decode(await api.request("GET", version_path), type=_Resources).resources
        return all(resource.name != plural_of(path) for resource in resources or ())
    except ApiError as error:
        return error.status == HTTPStatus.FORBIDDEN  # where discovery is closed to us, the 404 is all there is to go by
    except msgspec.DecodeError:
        return False
