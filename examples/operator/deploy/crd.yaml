apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets, singular: widget}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Reconciled-By, type: string, jsonPath: .status.reconciledBy}
        - {name: Echo, type: string, jsonPath: .status.echo}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                message: {type: string, default: hello}
              default: {}
            status:
              type: object
              properties:
                observedGeneration:
                  description: The generation that was last reconciled.
                  type: integer
                  format: int64
                reconciledBy:
                  description: The pod that last reconciled the Widget.
                  type: string
                echo:
                  description: The message in upper case. Only v2 of the operator sets it.
                  type: string
