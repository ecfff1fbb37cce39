"""What the Helm chart runs beside the server when a cluster comes or goes."""
