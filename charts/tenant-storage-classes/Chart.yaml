apiVersion: v2
name: tenant-storage-classes
description: The StorageClasses of a tenant cluster, each standing on a class of the management cluster.
type: application
version: 0.1.0
appVersion: 0.1.0
