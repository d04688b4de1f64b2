image: registry.example.com/notes:1
replicas: 1
