# This needs a bucket, and KEDA with the `prometheus` format of its `metrics-api` scaler.
#
# 1. Build and push the image, and put its name and your bucket below.
#      docker build -f deploy/Dockerfile --build-arg EXTRAS=server,s3,report -t REGISTRY/jobmill:0.3.0 .
# 2. Create the secrets. Leave out the last if the pods' service account gives them credentials.
#      kubectl create namespace jobmill
#      kubectl -n jobmill create secret generic jobmill \
#        --from-literal=REDIS_PASSWORD="$(openssl rand -hex 24)" \
#        --from-literal=JOBMILL_API_TOKEN="$(openssl rand -hex 24)"
#      kubectl -n jobmill create secret generic jobmill-worker --from-literal=OPENAI_API_KEY=sk-...
#      kubectl -n jobmill create secret generic jobmill-archive \
#        --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
# 3. Run `kubectl apply -k deploy`.
#
# A pod of your own needs the label `jobmill-redis-client: "true"` to reach Redis.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: jobmill

resources:
  - kubernetes/redis.yaml
  - kubernetes/worker.yaml
  - kubernetes/server.yaml
  - kubernetes/autoscaling.yaml

images:
  - name: jobmill
    newName: registry.example.com/jobmill # Where you pushed the image.
    newTag: 0.3.0

configMapGenerator:
  - name: jobmill-redis
    files: [redis.conf]
  - name: jobmill-settings
    literals:
      - JOBMILL_ARCHIVE_URL=s3://your-bucket/jobmill # The pods share no disk.
