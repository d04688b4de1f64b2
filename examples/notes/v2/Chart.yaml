apiVersion: v2
name: notes
description: A small site whose pages are ConfigMaps.
version: 2.0.0
dependencies:
  - name: cozymigrate
    version: ">=0.0.0-0"
    repository: file://../../../charts/cozymigrate
