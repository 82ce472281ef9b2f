package main

import (
	"context"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/event"
	managers "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// logDeletions notes each object that leaves the cache, which is where another operator would clean up.
// One that is "inferred" was missing from a new list: no event said that it had been deleted.
func logDeletions(log logr.Logger) predicate.Predicate {
	return predicate.Funcs{DeleteFunc: func(deletion event.DeleteEvent) bool {
		log.Info("deleted", "namespace", deletion.Object.GetNamespace(), "name", deletion.Object.GetName(),
			"inferred", deletion.DeleteStateUnknown)
		return true
	}}
}

// cacheSecrets gives the operator a second informer, as most real ones have, if CACHE_SECRETS is set.
func cacheSecrets(manager ctrl.Manager) error {
	if os.Getenv("CACHE_SECRETS") == "" {
		return nil
	}
	if err := corev1.AddToScheme(manager.GetScheme()); err != nil {
		return err
	}
	// Like a controller's own, it starts once the pod leads.
	return manager.Add(managers.RunnableFunc(func(ctx context.Context) error {
		_, err := manager.GetCache().GetInformer(ctx, &corev1.Secret{})
		return err
	}))
}
