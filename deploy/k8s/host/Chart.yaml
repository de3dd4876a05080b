apiVersion: v2
name: reticent-host
description: The host of a Reticent consortium, which runs the aggregator and may lend experts
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
