package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// runInformer follows the ConfigMaps of every namespace until ctx ends. client-go itself reads
// KUBE_FEATURE_WatchListClient to choose between a list and a streaming list.
func runInformer(ctx context.Context, client kubernetes.Interface, selector string) error {
	source := cache.NewFilteredListWatchFromClient(client.CoreV1().RESTClient(), "configmaps", metav1.NamespaceAll,
		func(options *metav1.ListOptions) { options.LabelSelector = selector })
	informer := cache.NewSharedInformer(source, &corev1.ConfigMap{}, 0)
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { emitChange("add", object) },
		UpdateFunc: func(_, object any) { emitChange("update", object) },
		DeleteFunc: func(object any) { emitChange("delete", object) },
	})
	if err != nil {
		return err
	}
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
			emit(event{Event: "synced"})
		}
	}()
	informer.RunWithContext(ctx)
	if *contents {
		for _, object := range informer.GetStore().List() {
			emitChange("cached", object)
		}
	}
	return nil
}

func emitChange(change string, object any) {
	if known, ok := object.(*corev1.ConfigMap); ok && *contents {
		emit(describe(change, known))
		return
	}
	key, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object)
	if err != nil {
		panic(err)
	}
	emit(event{Event: change, Object: key})
}
