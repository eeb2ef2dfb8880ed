apiVersion: v2
name: sluice
description: A Sluice coordinator, and workers that save their data when they are evicted
type: application
version: 0.2.0
appVersion: 0.2.0
