"""Makes a simulated pod's ResourceClaims from their templates, as kube-controller-manager would."""

import uuid

from msgspec.structs import replace

from numafit.kube.dra import CLAIM_TEMPLATES_PATH, ClaimMetadata, ResourceClaim, ResourceClaimTemplate
from numafit.kube.objects import OwnerReference, Pod, PodClaim
from numafit_kubectl.snapshot import Snapshot
from numafit_scheduler.simulation import Feed


class ClaimTemplates:
    def __init__(self, snapshot: Snapshot) -> None:
        self._claims = snapshot.claims
        self._templates: dict[str, ResourceClaimTemplate] = {}

    def feed(self) -> Feed:
        return Feed(CLAIM_TEMPLATES_PATH, ResourceClaimTemplate, self._put, self._drop, optional=True)

    def with_claims(self, pod: Pod) -> Pod:
        """Raises ValueError if a template is missing."""
        metadata, made = pod.metadata, []
        owner = OwnerReference("v1", "Pod", metadata.name, metadata.uid, controller=True)
        for wanted in (each for each in pod.spec.resource_claims if not each.resource_claim_name):
            template = self._templates.get(f"{metadata.namespace}/{wanted.resource_claim_template_name}")
            if template is None or not isinstance(spec := template.spec.get("spec"), dict):
                name = wanted.resource_claim_template_name
                raise ValueError(f'there is no ResourceClaimTemplate "{name}" with a spec in {metadata.namespace}')
            name = f"{metadata.name}-{wanted.name}"
            while f"{metadata.namespace}/{name}" in self._claims.by_key:
                name += "-1"
            own = ClaimMetadata(name, metadata.namespace, str(uuid.uuid4()), owner_references=(owner,))
            self._claims.put(ResourceClaim(own, spec))
            made.append(PodClaim(wanted.name, name))
        return replace(pod, status=replace(pod.status, resource_claim_statuses=tuple(made))) if made else pod

    def _put(self, template: ResourceClaimTemplate) -> None:
        self._templates[template.metadata.key] = template

    def _drop(self, key: str) -> None:
        self._templates.pop(key, None)
