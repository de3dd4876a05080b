apiVersion: v2
name: reticent-institution
description: A member of a Reticent consortium, which runs a silo and an auditor, and may run a retriever
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
