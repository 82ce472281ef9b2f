package main

import (
	"context"
	"os"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

// ownConfigMaps has the operator keep a ConfigMap for each Widget, if MAKE_CONFIG_MAPS is set.
func ownConfigMaps(manager ctrl.Manager, controller *ctrl.Builder, widgets *reconciler) error {
	if os.Getenv("MAKE_CONFIG_MAPS") == "" {
		return nil
	}
	widgets.hasConfigMaps = true
	controller.Owns(&corev1.ConfigMap{})
	return corev1.AddToScheme(manager.GetScheme())
}

// writeConfigMap copies the Widget's message into its ConfigMap.
func (r *reconciler) writeConfigMap(ctx context.Context, widget *Widget) error {
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: widget.Namespace, Name: widget.Name + "-message"}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, child, func() error {
		child.Data = map[string]string{"message": widget.Spec.Message}
		return ctrl.SetControllerReference(widget, child, r.client.Scheme())
	})
	return err
}
