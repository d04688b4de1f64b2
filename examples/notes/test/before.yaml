# An object that names no namespace is in the release's.
apiVersion: v1
kind: ConfigMap
metadata: {name: notes-settings}
data: {title: Recipes, theme: dark}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pancakes
  labels: {notebook: breakfast}
data: {text: "Flour, milk and eggs."}
---
# This one belongs to someone else, and must stay as it is.
apiVersion: v1
kind: ConfigMap
metadata:
  name: jupyter
  namespace: science
  labels: {notebook: python}
