apiVersion: apps/v1
kind: Deployment
metadata:
  name: notes
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: notes}
  template:
    metadata:
      labels: {app.kubernetes.io/name: notes}
    spec:
      containers:
        - name: notes
          image: {{ quote .Values.image }}
          env:
            - name: TITLE
              valueFrom:
                configMapKeyRef: {name: notes-settings, key: title}
            # Users add pages as ConfigMaps with this label.
            - name: PAGE_SELECTOR
              value: notebook
