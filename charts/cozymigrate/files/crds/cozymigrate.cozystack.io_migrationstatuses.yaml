---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: migrationstatuses.cozymigrate.cozystack.io
spec:
  group: cozymigrate.cozystack.io
  names:
    kind: MigrationStatus
    listKind: MigrationStatusList
    plural: migrationstatuses
    singular: migrationstatus
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.versions[?(@.name=="current")].version
      name: Version
      type: string
    - jsonPath: .status.versions[?(@.name=="target")].version
      name: Target
      type: string
    - jsonPath: .status.conditions[?(@.type=="Available")].status
      name: Available
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].status
      name: Progressing
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].status
      name: Degraded
      type: string
    - jsonPath: .status.conditions[?(@.type=="Upgradeable")].status
      name: Upgradeable
      type: string
    - jsonPath: .status.pending
      name: Pending
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Upgradeable")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: MigrationStatus says where the counter of the same name stands.
          The runner writes it and never acts on it.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: State is what the latest run left.
            properties:
              conditions:
                description: Conditions are Available, Progressing, Degraded and Upgradeable,
                  and for kstatus Ready, Reconciling and Stalled.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deadline:
                description: Deadline is set while a run is under way, which keeps
                  moving it on. Once it has passed, the runner has died.
                format: date-time
                type: string
              pending:
                description: Pending counts all pending work, listed or not.
                type: integer
              pendingSince:
                description: PendingSince is since when work has been pending without
                  a break.
                format: date-time
                type: string
              relatedObjects:
                description: RelatedObjects are some of the objects that need attention.
                items:
                  description: RelatedObject is an object with pending or failed work.
                  properties:
                    cluster:
                      description: Cluster is a tenant's namespace/name, or empty
                        for this cluster.
                      type: string
                    code:
                      description: Code names the kind of reason why work is pending.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    reason:
                      type: string
                    remedy:
                      type: string
                  required:
                  - reason
                  - remedy
                  type: object
                maxItems: 50
                type: array
              urgent:
                description: Urgent counts the pending items that say that something
                  is down.
                type: integer
              versions:
                description: Versions are those of the runner, and the counter's current
                  and target ones.
                items:
                  description: Version is a named version.
                  properties:
                    name:
                      type: string
                    version:
                      type: string
                  required:
                  - name
                  - version
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
            required:
            - pending
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
