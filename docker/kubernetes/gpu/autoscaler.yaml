# CPU time says little about a GPU's load. This metric needs an adapter, such as
# prometheus-adapter; without one the count stays at minReplicas.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: opwire
spec:
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: opwire_requests_in_flight}
        target: {type: AverageValue, averageValue: "4"}
