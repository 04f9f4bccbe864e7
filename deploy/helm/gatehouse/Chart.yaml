apiVersion: v2
name: gatehouse
description: An authenticating gateway in front of Kubernetes API servers
type: application
version: 0.1.0
home: https://github.com/gatehouse/gatehouse
