# The one place that names the image, for both programs and every overlay. Put your registry in newName.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
images:
  - name: numafit
    newName: localhost/numafit
    newTag: 0.1.0
