# CI deploys the namespace shop, in staging and in production, and has no right anywhere else.
apiVersion: gatehouse.auth/v1
kind: FleetBinding
metadata: {name: ci-deploys-shop}
spec:
  subjects: [{kind: User, name: shop-deploy}]
  clusterRole: edit
  clusterSelector:
    matchExpressions: [{key: env, operator: In, values: [staging, production]}]
  namespaces: [shop]
