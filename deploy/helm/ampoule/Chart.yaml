apiVersion: v2
name: ampoule
description: Runs agents' tool calls in single-use sandboxes, from signed images only
type: application
version: 0.1.0
appVersion: 0.1.0
# For user namespaces and an unmasked /proc, which the jail needs.
kubeVersion: ">= 1.33.0-0"
