# Apply this beside `base` or `gpu`, in a cluster that has the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod-monitor.yaml]
# Write one of the server's keys in the file `key` here. Git ignores it.
secretGenerator:
  - name: opwire-metrics
    files: [key]
    options: {disableNameSuffixHash: true}
