description: Resource presets are now named after instance types.
deferrable: true
steps:
  - resource: helmreleases.helm.toolkit.fluxcd.io
    optional: true
    edit: |
      {nano: "t1.nano", micro: "t1.micro", small: "t1.small",
       medium: "c1.small", large: "c1.medium", xlarge: "c1.large", "2xlarge": "c1.xlarge"} as $new
      | (.spec.values | .. | objects | .resourcesPreset | strings) |= ($new[.] // .)
