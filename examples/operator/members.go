package main

import (
	"fmt"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// driveMembers reconciles the Widgets of one more cluster for each path in MEMBER_KUBECONFIGS.
func driveMembers(manager ctrl.Manager, like reconciler) error {
	for _, path := range filepath.SplitList(os.Getenv("MEMBER_KUBECONFIGS")) {
		if err := drive(manager, path, like); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func drive(manager ctrl.Manager, kubeconfig string, widgets reconciler) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	// As for its own cluster, the apiserver sets the pace.
	config.QPS = -1
	member, err := cluster.New(config, func(options *cluster.Options) { options.Scheme = manager.GetScheme() })
	if err != nil {
		return err
	}
	if err := manager.Add(member); err != nil {
		return err
	}
	widgets.client = member.GetClient()
	events := source.Kind(member.GetCache(), &Widget{}, &handler.TypedEnqueueRequestForObject[*Widget]{})
	return ctrl.NewControllerManagedBy(manager).Named(filepath.Base(kubeconfig)).WatchesRawSource(events).Complete(&widgets)
}
