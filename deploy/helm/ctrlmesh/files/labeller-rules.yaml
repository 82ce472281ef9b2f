# What ctrlmesh-manager needs for `filter: Labels`, besides list and patch on each of labelling.resources.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [ctrlmesh-labels]
  verbs: [get, update]
# To learn how the apiserver reaches it.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [ctrlmesh]
  verbs: [get]
