apiVersion: v2
name: drystream
description: An LLM server on Ray Serve and vLLM, as a KubeRay RayService
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
