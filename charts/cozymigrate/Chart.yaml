apiVersion: v2
name: cozymigrate
description: Runs the platform's migrations on every install and upgrade, on a schedule, or by hand.
type: application
version: 0.2.0
appVersion: 0.2.0
