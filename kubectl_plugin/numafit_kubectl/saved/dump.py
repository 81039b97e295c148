"""Fills a snapshot from saved `kubectl get` output."""

import logging
from collections.abc import Sequence

import msgspec

from numafit.kube.client import plural_of
from numafit.kube.objects import Object
from numafit_kubectl.saved.files import MAX_DUMP_MIB, Saved, read_objects
from numafit_kubectl.snapshot import Snapshot
from numafit_scheduler.state.index import Feed

log = logging.getLogger(__name__)


def load_dump(snapshot: Snapshot, files: Sequence[str]) -> None:
    by_kind: dict[tuple[str, str], list[Saved]] = {}
    for saved in read_objects(files, MAX_DUMP_MIB):
        by_kind.setdefault((saved.group, saved.kind), []).append(saved)
    for feed in snapshot.feeds:
        objects = next((objects for objects in by_kind.values() if objects[0].belongs_in(feed.path)), [])
        latest = {(saved.name, saved.namespace): saved for saved in objects}
        for key in sorted(latest):
            _put(feed, latest[key])
        if not objects:
            snapshot.gaps[feed.path] = f"the dump has no {plural_of(feed.path)}"
    snapshot.review()


def _put(feed: Feed, saved: Saved) -> None:
    """As in the scheduler, one bad object does not stop the rest."""
    try:
        feed.put(msgspec.json.decode(saved.json, type=feed.kind))
    except (msgspec.ValidationError, ValueError) as error:
        log.warning("cannot read %s: %s", saved, error)
        if feed.malformed:
            feed.malformed(saved.decode(Object).metadata, str(error))
