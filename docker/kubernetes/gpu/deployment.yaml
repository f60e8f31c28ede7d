apiVersion: apps/v1
kind: Deployment
metadata:
  name: opwire
spec:
  strategy:  # an update needs no spare GPU
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      containers:
        - name: opwire
          resources:
            requests: {memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          livenessProbe:  # a GPU that has failed needs a new process
            httpGet: {path: /readyz}
