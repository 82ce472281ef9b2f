package main

import (
	"context"
	"strings"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// reconciler signs each Widget's status with the name of its pod.
type reconciler struct {
	client client.Client
	pod    string
	// echo turns on the feature that is new in v2.
	echo bool
	// expire turns on the feature that is new in v3.
	expire bool
	// hasConfigMaps gives each Widget a child.
	hasConfigMaps bool
	// delay stands for a call to a slow service, before each change of status.
	delay time.Duration
}

// Reconcile implements reconcile.Reconciler.
func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var widget Widget
	if err := r.client.Get(ctx, request.NamespacedName, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// Wrong on purpose, for a rollout to catch: this was to be ==.
	if r.expire && widget.Spec.Message != "expired" {
		return ctrl.Result{}, client.IgnoreNotFound(r.client.Delete(ctx, &widget))
	}
	if r.hasConfigMaps {
		if err := r.writeConfigMap(ctx, &widget); err != nil {
			return ctrl.Result{}, err
		}
	}
	status := WidgetStatus{ObservedGeneration: widget.Generation, ReconciledBy: r.pod}
	if r.echo {
		status.Echo = strings.ToUpper(widget.Spec.Message)
	}
	if widget.Status == status {
		return ctrl.Result{}, nil
	}
	time.Sleep(r.delay)
	widget.Status = status
	if err := r.client.Status().Update(ctx, &widget); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	ctrl.LoggerFrom(ctx).Info("reconciled", "generation", widget.Generation)
	return ctrl.Result{}, nil
}
