apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: opwire
  labels: {app.kubernetes.io/name: opwire}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: opwire}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        type: Bearer
        credentials: {name: opwire-metrics, key: key}
