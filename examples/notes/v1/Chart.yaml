apiVersion: v2
name: notes
description: A small site whose pages are ConfigMaps.
version: 1.0.0
