apiVersion: v1
kind: Service
metadata:
  name: opwire
spec:
  ports: [{name: http, port: 8000, targetPort: http}]
  # Keeps a caller with its stored tensors. An ingress should hash Opwire-Affinity instead.
  sessionAffinity: ClientIP
