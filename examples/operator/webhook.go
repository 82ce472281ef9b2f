package main

import (
	"context"
	"net/http"
	"os"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
)

// certDir holds the webhook's tls.crt and tls.key. If it is empty, there is no webhook.
var certDir = os.Getenv("WEBHOOK_CERT_DIR")

// signer notes on each new Widget who admitted it, and how many others that pod's cache had in its namespace.
type signer struct {
	cache client.Reader
	pod   string
}

// Default implements admission.CustomDefaulter.
func (s signer) Default(ctx context.Context, object runtime.Object) error {
	widget := object.(*Widget)
	var neighbours WidgetList
	if err := s.cache.List(ctx, &neighbours, client.InNamespace(widget.Namespace)); err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&widget.ObjectMeta, "example.com/admitted-by", s.pod)
	metav1.SetMetaDataAnnotation(&widget.ObjectMeta, "example.com/admitted-by-version", version)
	metav1.SetMetaDataAnnotation(&widget.ObjectMeta, "example.com/neighbours", strconv.Itoa(len(neighbours.Items)))
	return nil
}

func newWebhookServer() webhook.Server {
	return webhook.NewServer(webhook.Options{CertDir: certDir})
}

// serveWebhook has every pod, leading or not, answer on port 9443.
func serveWebhook(manager ctrl.Manager, pod string) error {
	if certDir == "" {
		return nil
	}
	server := manager.GetWebhookServer()
	checks := map[string]healthz.Checker{"started": server.StartedChecker()}
	server.Register("/healthz", http.StripPrefix("/healthz", &healthz.Handler{Checks: checks}))
	return ctrl.NewWebhookManagedBy(manager).For(&Widget{}).WithDefaulter(signer{manager.GetCache(), pod}).Complete()
}
