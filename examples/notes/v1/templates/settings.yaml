# Administrators edit the settings in place, so Helm creates them once and never touches them again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: notes-settings
  annotations:
    helm.sh/hook: pre-install
data:
  title: My notes
