apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  serviceName: redis
  replicas: 1
  selector:
    matchLabels: {app: jobmill-redis}
  template:
    metadata:
      labels: {app: jobmill-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-alpine
          command: [redis-server, /etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: jobmill, key: REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          # No liveness probe: it could kill a Redis that is still loading its file.
          readinessProbe:
            exec:
              command: [sh, -c, redis-cli ping | grep -q PONG]
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi} # Twice the maxmemory of redis.conf.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/redis}
      volumes:
        - name: config
          configMap: {name: jobmill-redis}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: jobmill-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector:
    matchLabels: {app: jobmill-redis}
  ingress:
    - from:
        - podSelector:
            matchLabels: {jobmill-redis-client: "true"}
      ports:
        - port: 6379
