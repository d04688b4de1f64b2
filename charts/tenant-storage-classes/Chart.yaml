apiVersion: v2
name: tenant-storage-classes
description: The StorageClasses of a tenant cluster, each standing on a class of the management cluster.
type: application
version: 0.2.0
appVersion: 0.2.0
