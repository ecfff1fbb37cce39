"""What the Helm chart runs beside the server, for the moments when a cluster comes or goes."""
