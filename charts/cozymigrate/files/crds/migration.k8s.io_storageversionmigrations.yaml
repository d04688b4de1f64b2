apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storageversionmigrations.migration.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/community/pull/2524
spec:
  group: migration.k8s.io
  scope: Cluster
  names:
    kind: StorageVersionMigration
    listKind: StorageVersionMigrationList
    plural: storageversionmigrations
    singular: storageversionmigration
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Resource, type: string, jsonPath: .spec.resource.resource}
        - {name: Group, type: string, jsonPath: .spec.resource.group}
        - {name: State, type: string, jsonPath: '.status.conditions[?(@.status=="True")].type'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.status=="True")].message'}
      schema:
        openAPIV3Schema:
          description: A request to rewrite every object of one resource in its current storage version.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [resource]
              properties:
                resource:
                  description: The resource to rewrite.
                  type: object
                  properties:
                    group:
                      description: Its API group; empty for the core group.
                      type: string
                    version:
                      description: A version at which it is served. This does not choose the storage version.
                      type: string
                    resource:
                      description: Its plural name.
                      type: string
                continueToken:
                  description: The list position up to which objects have been rewritten. The migrator sets it.
                  type: string
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type:
                        description: Running, Succeeded or Failed. The last two are final.
                        type: string
                      status:
                        description: One of True, False and Unknown.
                        type: string
                      lastUpdateTime: {type: string, format: date-time}
                      reason: {type: string}
                      message: {type: string}
