description: Size "small" is gone.
steps:
  - resource: widgets.example.com
    where: .spec.size == "small"
    edit: .spec.size = "medium"
