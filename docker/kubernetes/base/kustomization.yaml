apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml, autoscaler.yaml]
labels:
  - pairs: {app.kubernetes.io/name: opwire}
    includeSelectors: true
# Write the file `keys` here, with commas between several. Git ignores it. The Secret's name
# follows its content, so a change of keys rolls the replicas.
secretGenerator:
  - name: opwire
    files: [keys]
