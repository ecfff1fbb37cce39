apiVersion: v2
name: drystream
description: An LLM server on Ray Serve and vLLM, as a KubeRay RayService
type: application
# Begin: written by scripts/generate.
version: 0.2.0
appVersion: "0.2.0"
# End: written by scripts/generate.
kubeVersion: ">=1.27.0-0"
