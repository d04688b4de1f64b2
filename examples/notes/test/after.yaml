apiVersion: v1
kind: ConfigMap
metadata: {name: notes-settings}
data: {siteTitle: Recipes, theme: dark}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pancakes
  labels: {notes.example.com/notebook: breakfast}
data: {text: "Flour, milk and eggs."}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: jupyter
  namespace: science
  labels: {notebook: python}
