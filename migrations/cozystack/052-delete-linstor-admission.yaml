description: The new chart gives this Deployment another selector, which cannot be changed in place.
steps:
  - resource: deployments.apps
    namespace: cozy-linstor
    name: linstor-scheduler-admission
    delete: true
