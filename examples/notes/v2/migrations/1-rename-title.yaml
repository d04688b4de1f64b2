description: The setting title is now siteTitle.
steps:
  - resource: configmaps
    namespace: $NAMESPACE
    name: notes-settings
    where: .data.title != null
    require:
      that: .data.siteTitle == null or .data.siteTitle == .data.title
      why: it has both title and siteTitle, and they differ
      fix: remove the one that you do not want
    edit: .data.siteTitle = .data.title | del(.data.title)
