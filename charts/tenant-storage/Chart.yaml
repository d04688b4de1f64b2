apiVersion: v2
name: tenant-storage
description: Offers the management cluster's StorageClasses to one tenant cluster.
type: application
version: 0.2.0
appVersion: 0.2.0
