package main

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Widget is the resource that deploy/crd.yaml defines.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   WidgetSpec   `json:"spec,omitempty"`
	Status WidgetStatus `json:"status,omitempty"`
}

// WidgetSpec is what a user asks for.
type WidgetSpec struct {
	Message string `json:"message,omitempty"`
}

// WidgetStatus is what the operator reports.
type WidgetStatus struct {
	// ObservedGeneration is the generation that was last reconciled.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ReconciledBy is the pod that last reconciled the Widget.
	ReconciledBy string `json:"reconciledBy,omitempty"`
	// Echo is the message in upper case. Only v2 sets it.
	Echo string `json:"echo,omitempty"`
}

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Widget `json:"items"`
}

// DeepCopyObject implements runtime.Object. Spec and status hold only values, so assignment copies them.
func (w *Widget) DeepCopyObject() runtime.Object {
	clone := *w
	w.ObjectMeta.DeepCopyInto(&clone.ObjectMeta)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object {
	clone := WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: make([]Widget, len(l.Items))}
	for i := range l.Items {
		clone.Items[i] = *l.Items[i].DeepCopyObject().(*Widget)
	}
	return &clone
}

func newScheme() *runtime.Scheme {
	groupVersion := schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(groupVersion, &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	return scheme
}
