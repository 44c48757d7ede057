# An application that calls a model server through a Tidegate sidecar. Needs Kubernetes 1.29.
#
# The limit is per pod: three replicas at 4 let 12 calls reach the server, and a rollout adds a
# pod's worth more. docs/replicas.md shows how to share one limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 3
  selector:
    matchLabels:
      app: app
  template:
    metadata:
      labels:
        app: app
    spec:
      # The application's 30 s, and then the sidecar's --shutdown-grace.
      terminationGracePeriodSeconds: 65
      initContainers:
        # With this restart policy it starts before the application and stops after it.
        - name: tidegate
          restartPolicy: Always
          # Build it from the Dockerfile, and push it to your own registry.
          image: tidegate:0.1.0
          args:
            - proxy
            - --upstream=http://model-server:8000
            - --limit=4
            - --listen=127.0.0.1:8080
            # The kubelet's probes come to the pod's address.
            - --admin=0.0.0.0:9090
            - --threads=1
            - --log-format=json
          ports:
            - name: admin
              containerPort: 9090
          startupProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            # Room for --max-bytes, which is 256 MiB by default.
            limits: { memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
      containers:
        - name: app
          image: your-application
          env:
            - name: OPENAI_BASE_URL
              value: http://127.0.0.1:8080/v1
