apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storagestates.migration.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/747
spec:
  group: migration.k8s.io
  scope: Cluster
  names:
    kind: StorageState
    listKind: StorageStateList
    plural: storagestates
    singular: storagestate
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Current, type: string, jsonPath: .status.currentStorageVersionHash}
        - {name: Persisted, type: string, jsonPath: .status.persistedStorageVersionHashes}
        - {name: Heartbeat, type: date, jsonPath: .status.lastHeartbeatTime}
      schema:
        openAPIV3Schema:
          description: The storage versions in which one resource may have objects. Its name is <resource>.<group>.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                resource:
                  type: object
                  properties:
                    group:
                      description: The API group; empty for the core group.
                      type: string
                    resource:
                      description: The plural name.
                      type: string
            status:
              type: object
              properties:
                currentStorageVersionHash:
                  description: The storageVersionHash that discovery last showed.
                  type: string
                persistedStorageVersionHashes:
                  description: >-
                    The hashes in which objects may be stored. It starts as Unknown, gains each new hash,
                    and shrinks to the current one after a migration.
                  type: array
                  items: {type: string}
                lastHeartbeatTime:
                  description: When discovery was last compared with this state.
                  type: string
                  format: date-time
