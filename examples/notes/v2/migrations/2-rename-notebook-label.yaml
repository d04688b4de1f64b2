description: The label notebook is now notes.example.com/notebook.
steps:
  - resource: configmaps
    namespace: $NAMESPACE
    labels: notebook
    edit: |
      .metadata.labels["notes.example.com/notebook"] = .metadata.labels.notebook
      | del(.metadata.labels.notebook)
