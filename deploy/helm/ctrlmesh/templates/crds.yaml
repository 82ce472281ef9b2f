{{- /* Templates, so that an upgrade updates them; kept, so that an uninstall deletes nobody's policy. */}}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $definition := fromYaml . }}
{{- $_ := set $definition.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $definition }}
{{- end }}
