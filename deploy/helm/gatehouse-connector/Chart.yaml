apiVersion: v2
name: gatehouse-connector
description: Connects a cluster to a Gatehouse gateway that cannot reach it
type: application
version: 0.1.0
home: https://github.com/gatehouse/gatehouse
