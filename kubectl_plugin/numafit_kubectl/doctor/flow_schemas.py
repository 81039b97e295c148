"""Works out the priority level that the API server gives to a service account's renewals of a Lease."""

from collections.abc import Iterable

from numafit.kube.client import group_of, plural_of
from numafit.kube.objects import LEASES_PATH, Fields, Object

FLOW_SCHEMAS_PATH = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"


class _Named(Fields, frozen=True):
    name: str = ""
    namespace: str = ""


class _Subject(Fields, frozen=True):
    user: _Named = _Named()
    group: _Named = _Named()
    service_account: _Named = _Named()

    def covers(self, namespace: str, account: str) -> bool:
        groups = ("*", "system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}")
        return (
            self.user.name in ("*", f"system:serviceaccount:{namespace}:{account}")
            or self.group.name in groups
            or self.service_account in (_Named(account, namespace), _Named("*", namespace))
        )


class _ResourceRule(Fields, frozen=True):
    verbs: tuple[str, ...] = ()
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    namespaces: tuple[str, ...] | None = None  # the API server writes null when there is none

    def covers_renewals(self, namespace: str) -> bool:
        wanted = ("update", group_of(LEASES_PATH), plural_of(LEASES_PATH), namespace)
        given = (self.verbs, self.api_groups, self.resources, self.namespaces or ())
        return all(value in values or "*" in values for value, values in zip(wanted, given, strict=True))


class _Rule(Fields, frozen=True):
    subjects: tuple[_Subject, ...] = ()
    resource_rules: tuple[_ResourceRule, ...] = ()


class _Spec(Fields, frozen=True):
    priority_level_configuration: _Named = _Named()
    matching_precedence: int = 1000
    rules: tuple[_Rule, ...] = ()


class FlowSchema(Object, frozen=True):
    spec: _Spec = _Spec()


def lease_priority_level(schemas: Iterable[FlowSchema], namespace: str, account: str) -> str:
    """For a Lease in the account's own namespace. The matching schema with the lowest precedence decides."""
    for schema in sorted(schemas, key=lambda each: (each.spec.matching_precedence, each.metadata.name)):
        for rule in schema.spec.rules:
            is_subject = any(subject.covers(namespace, account) for subject in rule.subjects)
            if is_subject and any(each.covers_renewals(namespace) for each in rule.resource_rules):
                return schema.spec.priority_level_configuration.name
    return "catch-all"
