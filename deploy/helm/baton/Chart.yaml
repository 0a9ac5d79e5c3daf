apiVersion: v2
name: baton
description: One large language model across several machines, behind an OpenAI-compatible API
type: application
version: 0.1.0
appVersion: 0.1.0
# Probes over gRPC.
kubeVersion: ">=1.27.0-0"
